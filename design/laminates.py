"""Laminates: those of laminates.toml, and a user's own in the same form."""

import re
from pathlib import Path
from typing import NamedTuple

from cell import MM_PER_UNIT, Slab, entries, quantity, read_toml
from common.errors import BadInput

STOCK = Path(__file__).with_name("laminates.toml")
MAX_CORES = 100


class Laminate(NamedTuple):
    name: str
    cores: list[Slab]  # in mm, thinnest first
    bond: Slab  # one ply
    eps_percent: float


def parse_slab(keys: dict[str, object], where: str, mil: object) -> Slab:
    return Slab(
        round(quantity(mil, where, "a thickness in mil", 0.1, 1000) * MM_PER_UNIT["mil"], 6),
        quantity(keys["eps_r"], where, "eps_r", 1.5, 100),
        quantity(keys["tan_delta"], where, "tan_delta", 0, 1),
    )


def parse_laminate(name: str, table: object, where: str) -> Laminate:
    keys = entries(table, where, "eps_r tan_delta cores_mil bond", "eps_percent source")
    stock = keys["cores_mil"]
    if not isinstance(stock, list) or not 1 <= len(stock) <= MAX_CORES:
        raise BadInput(f"{where}: cores_mil = {stock!r} must be a list of 1 to {MAX_CORES} numbers")
    cores = sorted((parse_slab(keys, where, mil) for mil in stock), key=lambda core: core.thickness)
    bond = entries(keys["bond"], f"{where}, bond", "mil eps_r tan_delta")
    eps_percent = quantity(keys.get("eps_percent", 1.5), where, "eps_percent", 0, 10)
    return Laminate(name, cores, parse_slab(bond, f"{where}, bond", bond["mil"]), eps_percent)


def read(path: Path = STOCK) -> list[Laminate]:
    return [
        parse_laminate(name, table, f"{path}, [{name}]") for name, table in read_toml(path).items()
    ]


def plain(name: str) -> str:
    return re.sub(r"rogers|isola|astra|[\W_]", "", name.lower())


def find(name: str) -> Laminate:
    """By its name in stock, or from the file of that name."""
    if name.lower().endswith(".toml"):
        found = read(Path(name))
        if len(found) != 1:
            raise BadInput(f"{name}: holds {len(found)} laminates, and must hold one")
        return found[0]
    for laminate in read():
        if plain(laminate.name) == plain(name):
            return laminate
    known = ", ".join(laminate.name for laminate in read())
    raise BadInput(f"--laminate {name} is none of {known}; give a .toml file for your own")
