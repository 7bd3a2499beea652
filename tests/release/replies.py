"""Comparing JSON replies, to which a later version may add keys."""

# Their values follow from the files and the request. Of any other key only the type is compared.
_REPEATABLE = {
    *("path", "size", "where", "name", "roots", "warmed", "partial"),
    *("format", "key", "dtype", "shape", "extension", "example", "unlike"),
    *("done_files", "resident_files", "pinned_bytes", "unfit_files", "failed", "errno"),
    *("cancelled", "unpinned", "changed", "outcome", "ranks", "served", "exit status"),
}


def _facts(value, where, key=None):
    if isinstance(value, dict):
        for name, item in value.items():
            yield f"{where}.{name} exists"
            yield from _facts(item, f"{where}.{name}", name)
    elif isinstance(value, list) and key not in _REPEATABLE:
        for item in value:
            # A list's order is not promised, so its entries go by their names.
            if isinstance(item, dict):
                yield from _facts(item, f"{where}[{item.get('path') or item.get('name', '')}]")
    elif key in _REPEATABLE or isinstance(value, bool):
        yield f"{where} is {value!r}"
    elif value is not None:
        yield f"{where} is {'text' if isinstance(value, str) else 'a number'}"


def missing_facts(replies, released):
    """What is true of the released replies, and not of these."""
    return sorted(set(_facts(released, "")) - set(_facts(replies, "")))
