"""Choosing nodes. One is known by its address, which unlike its id is the same after a reboot."""

from collections.abc import Iterable
from typing import Any

import ray

from replayd import InvalidError

GB = 2**30


def choose(names: Iterable[str] | None, ram_gb: float) -> list[str]:
    """The addresses of those nodes, or of all, each once. Ray would wait for ever for a bad one."""
    alive = sorted((node for node in ray.nodes() if node["Alive"]), key=_address)
    if isinstance(names, str):
        raise InvalidError(f"nodes must be a list, such as [{names!r}]")
    chosen = alive if names is None else [_find(name, alive) for name in names]
    if not chosen:
        raise InvalidError("nodes is empty; leave it out for a shard on every node")
    for node in chosen:
        if (offered_gb := node["Resources"].get("memory", 0) / GB) < ram_gb:
            raise InvalidError(
                f"ram_gb is {ram_gb:g}, but Ray has {offered_gb:.3g} GB of memory to give on "
                f"{_address(node)}; lower it, or leave that node out of nodes="
            )
    return list(dict.fromkeys(map(_address, chosen)))


def pin(address: str) -> dict[str, float]:
    """The resources that keep a task or an actor there: a sliver of one that each node has."""
    return {f"node:{address}": 0.001}


def _find(name: str, alive: list[dict[str, Any]]) -> dict[str, Any]:
    for node in alive:
        if name in (_address(node), node["NodeManagerHostname"], node["NodeID"]):
            return node
    raise InvalidError(
        f"no live Ray node has the address, host name or id {name!r}; "
        f"there are {', '.join(map(_address, alive))}"
    )


def _address(node: dict[str, Any]) -> str:
    return str(node["NodeManagerAddress"])
