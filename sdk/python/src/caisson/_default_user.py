"""Asks a guest whom its commands run as, since a file call is root's unless it names a user."""

COMMAND = "id -u && id -G"


def parse(output: str) -> str:
    """A user with a group loses all other groups, and one without gets those of /etc/group."""
    user, *groups = output.split()
    return f"{user}:{groups[0]}" if len(groups) == 1 else user
