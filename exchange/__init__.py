"""Files to and from CST and HFSS. docs/cst_hfss.md is the guide, and ingest.py the command."""
