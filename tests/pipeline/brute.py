"""Random loops as dicts, and their least II by trying everything. It reads the dicts, never a Loop."""

import itertools
import random


def random_loop(seed, size, longest=4):
    """Plain, fixed and free roles; several instances and units; buffers; not always connected."""
    rng = random.Random(seed)
    roles = rng.choice([[None], ["a", "b"], ["a", "b", ["a", "b"]], [["a", "b"], ["a", "b", "c"], None]])
    ops = []
    for number in range(size):
        cycles = rng.randint(0 if rng.random() < 0.1 else 1, longest)
        op = {"name": f"op{number}", "unit": rng.choice("xyz"[: rng.randint(1, 3)]), "cycles": cycles}
        op["latency"] = rng.randint(0, 2 * longest)
        if role := rng.choice(roles):
            op |= {"role": role, "issue": rng.randint(0, longest)}
        if rng.random() < 0.2:
            op["also"] = {"w": rng.randint(1, longest)}
        ops.append(op)
    edges = []
    for _ in range(rng.randint(0, 2 * size)):
        source, target = rng.randrange(size), rng.randrange(size)
        edge = {"from": f"op{source}", "to": f"op{target}", "transfer": rng.choice([0, 0, longest])}
        edge["distance"] = rng.randint(1, 2) if source >= target else rng.choice([0, 0, 0, 1])
        edges.append(edge)
    units = {"x": 2} if rng.random() < 0.25 and any(op["unit"] == "x" for op in ops) else {}
    return {"op": ops, "edge": edges, "units": units}


def _choices(op, units):
    role = op.get("role")
    for taken, instance in itertools.product(
        role if isinstance(role, list) else [role], range(units.get(op["unit"], 1))
    ):
        holds = [((op["unit"], instance), op["cycles"]), *op.get("also", {}).items()]
        yield taken, holds + [(("role", taken), op.get("issue"))] * bool(taken)


def _stages_exist(loop, roles, phases, ii):
    """Whether whole stages can be added to the phases so that every edge holds."""
    stage = [0] * len(phases)
    for _ in range(len(phases) + 1):
        moved = False
        for edge in loop["edge"]:
            u, v = int(edge["from"][2:]), int(edge["to"][2:])
            wait = loop["op"][u]["latency"] + edge["transfer"] * bool(
                roles[u] and roles[v] and roles[u] != roles[v]
            )
            while phases[v] + (stage[v] + edge["distance"]) * ii < phases[u] + stage[u] * ii + wait:
                stage[v], moved = stage[v] + 1, True
                if u == v:
                    return False
        if not moved:
            return True
    return False


def _feasible(loop, ii, roles=(), phases=(), busy=frozenset()):
    if len(phases) == len(loop["op"]):
        return _stages_exist(loop, roles, phases, ii)
    for role, holds in _choices(loop["op"][len(phases)], loop["units"]):
        for phase in range(ii if phases else 1):
            slots = [(resource, (phase + step) % ii) for resource, cycles in holds for step in range(cycles)]
            clear = len(set(slots)) == len(slots) and busy.isdisjoint(slots)
            if clear and _feasible(loop, ii, (*roles, role), (*phases, phase), busy.union(slots)):
                return True
    return False


def least_ii(loop):
    return next(ii for ii in itertools.count(1) if _feasible(loop, ii))
