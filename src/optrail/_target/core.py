"""An emulated Cortex-M4 that calls the functions of one image."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from optrail._base.errors import InputError
from optrail._base.quantities import ceiling
from optrail._target.image import Image

#: Where the caller's inputs and outputs lie.
BUFFERS = 0x60000000
_RAM = 0x20000000
_PAGE = 0x1000
_STACK_TOP = 0x80000000
_STACK_BYTES = 1 << 20
#: Where a function returns to. The image starts on the next page.
_EXIT = 0x100
#: The stack is filled with this, so that its use shows.
_PAINT = b"\xa5"
_IT_BITS = 0x0600FC00
#: A compiler also parks integers in the FPU's registers.
_REGISTERS = [*(f"r{n}" for n in range(13)), "lr", *(f"s{n}" for n in range(32))]


class Fault(InputError):
    """The code did what would stop a real core, or reported a failure."""


class Core:
    """Flash is read-only, and only pages that the image or its caller use exist."""

    def __init__(self, image: Image, buffer_bytes: int) -> None:
        import unicorn
        from unicorn import arm_const

        self.image, self._unicorn, self._arm = image, unicorn, arm_const
        mode = unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS
        self._cpu: Any = unicorn.Uc(unicorn.UC_ARCH_ARM, mode)
        self._cpu.ctl_set_cpu_model(getattr(arm_const, image.chip.emulator_model))
        ends = [address + len(data) for address, data in image.sections.values()]
        code = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        data = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        for start, size, rights in (
            (0, max(end for end in ends if end < _RAM), code),
            (_RAM, max(*ends, _RAM) - _RAM, data),
            (BUFFERS, buffer_bytes, data),
            (_STACK_TOP - _STACK_BYTES, _STACK_BYTES + _PAGE * 16, data),
        ):
            if size:
                self._cpu.mem_map(start, ceiling(size, _PAGE) * _PAGE, rights)
        for address, contents in image.sections.values():
            self.write(address, contents)
        self.write(_STACK_TOP - _STACK_BYTES, _PAINT * _STACK_BYTES)

    def write(self, address: int, data: bytes) -> None:
        if data:
            self._cpu.mem_write(address, data)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size)) if size else b""

    @property
    def stack_bytes(self) -> int:
        """The deepest that any call so far has written."""
        stack = self.read(_STACK_TOP - _STACK_BYTES, _STACK_BYTES)
        used = len(stack.lstrip(_PAINT))
        return ceiling(used, 8) * 8

    def call(self, function: str, arguments: Sequence[int] = ()) -> int:
        """Run a function to its end, and return its result."""
        cpu, arm = self._cpu, self._arm
        # Four arguments go in registers, and the rest in the caller's frame.
        for number, argument in enumerate(arguments[:4]):
            cpu.reg_write(arm.UC_ARM_REG_R0 + number, argument)
        self.write(_STACK_TOP, struct.pack(f"<{len(arguments[4:])}I", *arguments[4:]))
        cpu.reg_write(arm.UC_ARM_REG_SP, _STACK_TOP)
        cpu.reg_write(arm.UC_ARM_REG_LR, _EXIT | 1)
        try:
            cpu.emu_start(self.image.functions[function].address | 1, _EXIT)
        except self._unicorn.UcError as error:
            where = self.image.function_at(cpu.reg_read(arm.UC_ARM_REG_PC))
            raise Fault(f"the emulated core stopped in {where}: {error}") from None
        return cpu.reg_read(arm.UC_ARM_REG_R0)

    @contextmanager
    def watched(
        self, on_block: Callable[..., None], on_flash_read: Callable[..., None]
    ) -> Iterator[None]:
        """Meanwhile, call back before each block of code and each read of the flash."""
        cpu, unicorn = self._cpu, self._unicorn
        hooks = (
            cpu.hook_add(unicorn.UC_HOOK_BLOCK, on_block),
            cpu.hook_add(unicorn.UC_HOOK_MEM_READ, on_flash_read, None, 0, _RAM - 1),
        )
        # Code that is already translated knows nothing of a hook, or still calls it.
        cpu.ctl_flush_tb()
        try:
            yield
        finally:
            for hook in hooks:
                cpu.hook_del(hook)
            cpu.ctl_flush_tb()

    def return_at_once(self) -> None:
        """From a callback at a function's entry: go back to its caller."""
        self._cpu.reg_write(self._number("pc"), self.register("lr"))

    def clear_if_then(self) -> None:
        """End an ``IT`` block. After a callback inside one, Unicorn forgets to."""
        self._cpu.reg_write(self._number("cpsr"), self.register("cpsr") & ~_IT_BITS)

    def register(self, name: str) -> int:
        return self._cpu.reg_read(self._number(name))

    def _number(self, register: str) -> int:
        return getattr(self._arm, f"UC_ARM_REG_{register.upper()}")

    @property
    def state(self) -> np.ndarray:
        """The words of the registers, then of the stack that is in use."""
        top = self.register("sp")
        stack = np.frombuffer(self.read(top, _STACK_TOP - top), np.uint32)
        return np.append(np.array([*map(self.register, _REGISTERS)], np.uint32), stack)

    @state.setter
    def state(self, words: np.ndarray) -> None:
        for name, word in zip(_REGISTERS, words.tolist(), strict=False):
            self._cpu.reg_write(self._number(name), word)
        self.write(self.register("sp"), words[len(_REGISTERS) :].tobytes())
