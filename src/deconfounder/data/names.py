"""Turn the names and patterns that a user typed into columns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from deconfounder.errors import InputError
from deconfounder.wording import listed

Name = Hashable


def as_names(given: object) -> list[Name]:
    """One name, or any collection of them."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return list(given)
    return [given]


def is_pattern(name: Name) -> bool:
    return isinstance(name, str) and ("*" in name or "?" in name)


def unknown_name(name: Name, known: Iterable[Name], kind: str = "column") -> InputError:
    by_text = {str(option).lower(): option for option in known}
    close = [by_text[text] for text in get_close_matches(str(name).lower(), by_text, cutoff=0.5)]
    if close:
        return InputError(f"There is no {kind} {name!r}. The closest names are {listed(close)}.")
    choices = f"The names are {listed(by_text.values(), 12)}." if by_text else "There are none."
    return InputError(f"There is no {kind} {name!r}. {choices}")


def expand(wanted: Iterable[Name], known: Sequence[Name], kind: str = "column") -> list[Name]:
    """The known names that are wanted, once each. A real name beats a pattern."""
    lookup = {name: name for name in known}
    found: list[Name] = []
    for name in wanted:
        if not isinstance(name, Hashable):
            raise InputError(f"Give each {kind} by its name, not as a {type(name).__name__}.")
        if name in lookup:
            found.append(lookup[name])
        elif is_pattern(name) and (hits := [k for k in known if fnmatchcase(str(k), str(name))]):
            found.extend(hits)
        else:
            raise unknown_name(name, known, kind)
    return list(dict.fromkeys(found))


def given_by_name(*arguments: object) -> list[Name]:
    """Of arguments that are each a column's name, values or None, the names."""
    return [given for given in arguments if given is not None and isinstance(given, Hashable)]


def assign_roles(
    roles: Mapping[str, list[Name]], columns: Sequence[Name], reserved: Iterable[Name] = ()
) -> dict[str, list[Name]]:
    """The columns of each role. A pattern leaves out the columns that another role names.

    It also leaves out the ``reserved`` ones, such as the clusters, which a role may still name.
    """
    counts = Counter(columns)
    assigned = {role: expand(wanted, columns) for role, wanted in roles.items()}
    named = {role: {name for name in wanted if name in counts} for role, wanted in roles.items()}
    taken = set(reserved).union(*named.values())
    owner: dict[Name, str] = {}
    for role, names in assigned.items():
        names[:] = [name for name in names if name in named[role] or name not in taken]
        for name in names:
            if counts[name] > 1:
                raise InputError(f"{counts[name]} columns are named {name!r}. Rename all but one.")
            if owner.setdefault(name, role) != role:
                raise InputError(
                    f"Column {name!r} is given both as {owner[name]} and as {role}. "
                    "Keep it in one role."
                )
    return assigned
