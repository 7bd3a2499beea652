"""The benchmarks. Each figure is a ratio to a peer that ran beside it.

A group is a module in this package, named in GROUPS, with `run(bench: Bench) -> Iterator[Row]`.
The first line of its docstring is its title. Each group runs in a process of its own.
"""

GROUPS = [
    *("gather", "shapes"),
    *("reads", "slices", "patched", "descriptors", "any_reader", "loader", "sampling"),
    *("memory", "heap", "warm", "link", "small", "calls", "cold", "disk", "restart"),
    *("decoding", "decoded_memory", "latency", "peers", "dlio", "scale", "stalls"),
]
