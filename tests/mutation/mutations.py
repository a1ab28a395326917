"""Ways to damage bytes, text commands and JSON values."""

import copy

NUMBERS = [0, 1, 2, 3, -1, 7, 255, 256, 1000, 4096, 65535, 65536, 100_000, 100_001, 2**22, 2**24]
NUMBERS += [2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64, -(2**63), 10**400]
REALS = [0.5, -0.0, 1e6, 1e-320, 1e308, -1e308, float("inf"), float("nan")]
TEXTS = ["", " ", ".", "..", "a/b", "\0", "\ud800", "é\n", "1e6", "1/0", "x" * 5000, "9" * 5000]
OTHERS = [None, True, False, [], {}, [[]], [None], {"": {}}]


def times(random):
    """Mostly one change, so that the rest of the input still leads somewhere."""
    return range(random.choice([1, 1, 1, 1, 2, 2, 3, 8]))


def damaged(random, content, within=None):
    """Changes begin in the first `within` bytes."""
    data = bytearray(content)
    for _ in times(random):
        at = random.randrange(min(within or len(data), len(data)) + 1)
        size = random.choice([1, 1, 2, 4, 8])
        match random.randrange(9):
            case 0 | 1 | 2 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case 3:
                data[at : at + size] = random.randbytes(size)
            case 4:
                number = random.choice(NUMBERS) % 256**size
                data[at : at + size] = number.to_bytes(size, random.choice(["big", "little"]))
            case 5:
                data[at:at] = random.randbytes(size) * random.choice([1, 1, 300])
            case 6:
                del data[at : at + size]
            case 7:
                data[at:at] = data[random.randrange(len(data) + 1) :][: random.randrange(200)]
            case _:
                del data[at:]
    return bytes(data)


def edited(random, tree):
    """A copy of a JSON value with members replaced, nudged, swapped, repeated or removed."""
    tree = copy.deepcopy(tree)
    for _ in times(random):
        if not (places := list(_places(tree))):
            break
        (parent, key), (other, name) = random.choices(places, k=2)
        value = parent[key]
        match random.randrange(10):
            case 0:
                del parent[key]
            case 1:
                parent[key] = copy.deepcopy(other[name])
            case 2:
                parent[key] = copy.deepcopy(random.choice(OTHERS + TEXTS + REALS + NUMBERS))
            case 3 if isinstance(parent, list):
                parent.insert(key, copy.deepcopy(value))
            case 4 if random.random() < 0.1:
                for _ in range(random.choice([300, 700])):
                    parent[key] = [parent[key]]
                return tree
            case 5 | 6 if type(value) is int:
                parent[key] = random.choice([value + 1, value - 1, 2 * value, value // 2])
            case _ if isinstance(value, bool):
                parent[key] = not value
            case _ if isinstance(value, int | float):
                parent[key] = random.choice(NUMBERS + REALS)
            case _ if isinstance(value, str):
                spelt = damaged(random, value.encode(errors="replace")).decode("latin-1")
                parent[key] = random.choice([spelt, random.choice(TEXTS)])
            case _:
                parent[key] = copy.deepcopy(random.choice(OTHERS))
    return tree


def _places(tree):
    """Of a long list only the first few, or its items would take most of the changes."""
    keys = tree if isinstance(tree, dict) else range(min(3, len(tree)))
    for key in keys:
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])
