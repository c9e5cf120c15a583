"""One flat answer: FINCH's rounds on a neighbour graph, cut where the groups are clearest.

`finding.find_groups` has the stages in order, and docs/groups.md the reasons for them.
"""
