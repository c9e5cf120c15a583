"""The first-neighbour graph of a level: what to ask the search, and what to do with its answers."""

from gpu_sfinch.core.metric import distance
from gpu_sfinch.runtime.jit import compiled, entry, inlined
from gpu_sfinch.search.space import (
    BOTH,
    FOR_RECHECK,
    NEAREST,
    NONE,
    ask,
    close_queries,
    offer,
    put,
    withdraw,
)
from gpu_sfinch.update.children import detach
from gpu_sfinch.update.components import list_homeless, separate
from gpu_sfinch.update.level import FREE, LIVE, Level, edit, ring_append, ring_next, ring_remove


@inlined
def _has_first_bound(level: Level, slot: int) -> bool:
    """Whether a changed node can start its search from the node that it links to."""
    node = level.nodes[slot]
    is_linked = node.state == LIVE and node.first_twin == NONE and NONE != node.link != slot
    return is_linked and level.nodes[node.link].state == LIVE


@entry
def measure_links(level: Level, start: int, stop: int) -> None:
    """Measure again the links to and from some of the journal's nodes. Safe from any thread."""
    points, nodes = level.space.points, level.nodes
    for old in level.journal[start:stop]:
        slot, node = old.slot, nodes[old.slot]
        if _has_first_bound(level, slot):
            level.link_distances[slot] = distance(points, slot, points, node.link)
        follower = NONE if node.state == FREE else node.first_in
        while follower != NONE:
            if nodes[follower].entry == NONE:
                level.link_distances[follower] = distance(points, follower, points, slot)
            follower = ring_next(level, node.first_in, follower)


@inlined
def _rechecked(level: Level, slot: int) -> float:
    level.space.counts[FOR_RECHECK] += 1
    return level.link_distances[slot]


@compiled
def _tell_follower(level: Level, follower: int, slot: int) -> None:
    """A resting node's neighbour has changed. Unless it came closer, the node must look again."""
    space, node = level.space, level.nodes[slot]
    if node.state == FREE:
        ask(space, follower, NEAREST)
        return
    apart, before = _rechecked(level, follower), space.nodes[follower].distance
    if apart > before or (apart == before and node.key > level.journal[node.entry].key):
        ask(space, follower, NEAREST)
    offer(space, follower, space, slot, apart)


@inlined
def _follows_heir(level: Level, slot: int, old_link: int) -> bool:
    """Whether a row's neighbour has only given way to its twin, which no other row can rival."""
    node, space = level.nodes[slot], level.space
    is_relinked = node.state == LIVE and node.first_twin == NONE and slot != old_link != node.link
    return (
        level.is_rows
        and is_relinked
        and level.nodes[node.link].state == LIVE
        and not (space.nodes[slot].is_tied or space.hides_ties)
    )


@compiled
def open_queries(level: Level) -> None:
    """Turn the journal, which so far holds the added, moved and removed nodes, into queries.

    `measure_links` comes first.
    """
    space, nodes, changed = level.space, level.nodes, level.journal[: level.n_entries]
    for old in changed:
        if old.state == LIVE and _follows_heir(level, old.slot, old.link):
            space.nodes[old.slot].neighbor = nodes[old.slot].link
        elif nodes[old.slot].state == LIVE:
            put(space, old.slot, nodes[old.slot].key)
            ask(space, old.slot, BOTH)
        else:
            withdraw(space, old.slot)
    for old in changed:
        if old.state == FREE and nodes[old.slot].first_twin == NONE:
            continue
        slot, node = old.slot, nodes[old.slot]
        if node.first_twin != NONE:
            space.nodes[node.first_twin].key = nodes[node.first_twin].key
            offer(space, slot, space, node.first_twin, 0.0)
        elif _has_first_bound(level, slot):
            offer(space, slot, space, node.link, _rechecked(level, slot))
        follower = node.first_in
        while follower != NONE:
            if nodes[follower].entry == NONE:
                _tell_follower(level, follower, slot)
            follower = ring_next(level, node.first_in, follower)


@compiled
def set_link(level: Level, slot: int, target: int) -> None:
    """Change one link, with no regard for clusters."""
    node = edit(level, slot)
    if node.link != NONE and node.link != slot:
        level.nodes[node.link].first_in = ring_remove(level, level.nodes[node.link].first_in, slot)
    node.link = target
    if target != NONE and target != slot:
        level.nodes[target].first_in = ring_append(level, level.nodes[target].first_in, slot)


@compiled
def _answer(level: Level, slot: int) -> int:
    """The link that a node should have now."""
    if level.nodes[slot].state != LIVE:
        return NONE
    neighbor = level.space.nodes[slot].neighbor
    if level.is_rows and (neighbor == NONE or neighbor == level.nodes[slot].first_twin):
        return slot
    return neighbor


@inlined
def _list_if_relinked(level: Level, slot: int) -> None:
    if _answer(level, slot) != level.nodes[slot].link:
        level.relinked[level.n_relinked] = slot
        level.n_relinked += 1
        if level.nodes[slot].parent == NONE:
            list_homeless(level, slot)


@compiled
def relink(level: Level) -> None:
    """Apply the search's answers: cut every link that changed, and then make the new ones."""
    space, nodes = level.space, level.nodes
    level.n_relinked = level.n_homeless = 0
    for old in level.journal[: level.n_entries]:
        if nodes[old.slot].state == FREE:
            _list_if_relinked(level, old.slot)
    for slots in (space.queries[: space.n_queries], space.improved[: space.n_improved[0]]):
        for slot in slots:
            _list_if_relinked(level, slot)
    close_queries(space)

    relinked = level.relinked[: level.n_relinked]
    for slot in relinked:
        target = nodes[slot].link
        if target != NONE:
            is_mutual = nodes[target].link == slot
            set_link(level, slot, NONE)
            if not is_mutual and nodes[slot].parent != NONE:
                separate(level, slot, target)
    for slot in relinked:
        target = _answer(level, slot)
        if target == NONE:
            detach(level, slot)
        else:
            set_link(level, slot, target)
