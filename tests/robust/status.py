"""What the system says of a process."""


def status(field, process="self"):
    """A figure from /proc, in bytes if it is a size."""
    with open(f"/proc/{process}/status") as file:
        number, *unit = file.read().partition(f"\n{field}:")[2].partition("\n")[0].split()
    return int(number) * (1024 if unit else 1)
