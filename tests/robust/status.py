"""What the system says of a process."""

import ctypes


def status(field, process="self"):
    """A figure from /proc, in bytes if it is a size."""
    with open(f"/proc/{process}/status") as file:
        number, *unit = file.read().partition(f"\n{field}:")[2].partition("\n")[0].split()
    return int(number) * (1024 if unit else 1)


def heap_in_use():
    """The bytes that this process has from malloc and has not freed."""

    class Totals(ctypes.Structure):
        _fields_ = (("figures", ctypes.c_size_t * 10),)

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Totals
    figures = mallinfo2().figures
    mapped, in_arenas = figures[4], figures[7]  # hblkhd and uordblks
    return mapped + in_arenas
