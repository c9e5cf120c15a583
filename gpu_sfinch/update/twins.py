"""Rows with the very same point, linked as one group.

The oldest is the head, and stands for the group in the search and the graph. A hash table of the
heads finds a row's group. Any number of copies then costs the same as one, to add or to remove.
"""

from gpu_sfinch.core.copies import PointSet, enter, find, find_or_enter, strike
from gpu_sfinch.runtime.jit import compiled, entry
from gpu_sfinch.search.space import NONE
from gpu_sfinch.update.children import attach, detach
from gpu_sfinch.update.level import LIVE, TWIN, Level, edit, ring_append, ring_remove
from gpu_sfinch.update.links import set_link


@entry
def enter_heads(level: Level, heads: PointSet) -> None:
    """Fill an empty table."""
    for slot in range(level.space.size):
        if level.nodes[slot].state == LIVE:
            enter(heads, slot)


@compiled
def arrive(level: Level, heads: PointSet, slot: int) -> None:
    """Make a new, hashed row a head, or the youngest twin of one."""
    found = find_or_enter(heads, slot)
    if found == slot:
        return
    head = level.nodes[found]
    if head.first_twin == NONE:
        edit(level, found)  # its first neighbour changes
    level.nodes[slot].state = TWIN
    head.first_twin = ring_append(level, head.first_twin, slot)
    if head.parent != NONE:
        attach(level, slot, head.parent)


@compiled
def leave(level: Level, heads: PointSet, slot: int) -> None:
    """Take a row out of its group. A head's oldest twin takes its place, links and all."""
    node = level.nodes[slot]
    if node.state == TWIN:
        found = find(heads, slot)
        head = level.nodes[found]
        if head.first_twin == slot:
            edit(level, found)
        head.first_twin = ring_remove(level, head.first_twin, slot)
        detach(level, slot)
        return
    strike(heads, slot)
    heir = node.first_twin
    if heir != NONE:
        edit(level, heir).state = LIVE
        level.nodes[heir].first_twin, node.first_twin = ring_remove(level, heir, heir), NONE
        enter(heads, heir)
        set_link(level, heir, heir if node.link == slot else node.link)
        set_link(level, slot, NONE)
        while node.first_in != NONE:
            set_link(level, node.first_in, heir)
        detach(level, slot)
