"""Properties of a plan, checked from its work items in plain Python."""

import json
from collections import Counter, defaultdict, deque

from kernelviz.files import bundled


def cases(name):
    return json.loads((bundled("data") / "cases" / f"{name}.json").read_text())["cases"]


def tiles_and_steps(case):
    m, n, k = (-(-size // step) for size, step in zip(case["mnk"], case["tile"], strict=True))
    return (m, n), k


def assert_each_step_runs_once(plan):
    items = [item for block in plan.work for item in block]
    runs = Counter((m, n, k) for m, n, start, count in items for k in range(start, start + count))
    matrix = {(m, n) for m in range(plan.batch * plan.tiles[0]) for n in range(plan.tiles[1])}
    tiles = matrix | {item[:2] for item in items}
    assert runs == dict.fromkeys(((m, n, k) for m, n in tiles for k in range(plan.k_steps)), 1)
    assert all(item[3] > 0 for item in items)
    assert plan.padding.tolist() == [item[:2] not in matrix for item in items]
    owners = defaultdict(set)
    for item, owner in zip(items, plan.owner.tolist(), strict=True):
        assert items[owner][:2] == item[:2]
        owners[item[:2]].add(owner)
    assert all(len(found) == 1 for found in owners.values())


def deadlocks(block, owner, slots, cluster_size=1):
    """Start clusters in order as slots come free, and run each item once its peers have stored their sums."""
    queues, peers = defaultdict(deque), defaultdict(set)
    for item, (its_block, its_owner) in enumerate(zip(block, owner, strict=True)):
        queues[its_block].append(item)
        if its_owner != item:
            peers[its_owner].add(item)
    clusters = defaultdict(list)
    for its_block in sorted(queues):
        clusters[its_block // cluster_size].append(queues[its_block])
    pending, running, done = deque(clusters.values()), [], set()
    while pending or running:
        while pending and len(running) < slots:
            running.append(pending.popleft())
        before = len(done)
        for cluster in running:
            for queue in cluster:
                while queue and peers[queue[0]] <= done:
                    done.add(queue.popleft())
        if len(done) == before:
            return True
        running = [cluster for cluster in running if any(cluster)]
    return False


def assert_sound(plan):
    assert_each_step_runs_once(plan)
    assert not deadlocks(plan.block.tolist(), plan.owner.tolist(), plan.slots, plan.cluster_size)
    assert_clusters_run_in_step(plan)


def assert_clusters_run_in_step(plan):
    """Multicast needs the blocks of a cluster on one patch of tiles, over the same K steps."""
    size, (rows, columns) = plan.cluster_size, plan.cluster
    for first in range(0, plan.blocks, size):
        for items in zip(*plan.work[first : first + size], strict=True):
            assert len({item[2:] for item in items}) == 1
            assert len({item[0] for item in items}) == rows
            assert len({item[1] // columns for item in items}) == 1
