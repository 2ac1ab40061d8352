"""Sums of a kernel over samples, one for each query.

    problem = Problem(data, queries, bandwidth, ...)
    plan = plan_for(problem, profile_of(device))
    sums = run(plan, problem)

`run.solve` takes the last two steps. A plan is a list of *stages*. Each keeps the queries that its
error bound covers, and leaves the rest to the next. A stage has two parts.

    schedule    Which samples does a query visit? All of them, the tiles that can matter
                (`near_tiles.py`), its nearest ones (`nearest_samples.py`), or none but the nodes
                of a grid (`grid.py`).
    arithmetic  How is a pair's distance found? `bounds.py` has what each can lose, and
                `certify.py` the rule that keeps a query.
"""
