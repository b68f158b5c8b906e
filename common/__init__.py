"""What the steps share and the paper does not discuss: files, options, devices and plots."""
