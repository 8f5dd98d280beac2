"""Runs C on a bare Cortex-M4, as qemu's model of Arm's MPS2 AN386 board."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"
FLAGS = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]

# The code starts at address 0, after the vector table, and the stack lies in the board's SRAM.
_START = """
static void semihost(int operation, const void *argument) {
    __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xab"
                     : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

static void print(uint32_t word) {
    char text[10] = "         ";
    for (int i = 7; i >= 0; i--, word >>= 4) text[i] = "0123456789abcdef"[word & 15];
    semihost(4, text);
}

__attribute__((noipa)) static int measured(void) { return EXPRESSION; }

void _start(void) {
    volatile uint32_t *const timer = (uint32_t *)0x40000000;
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;  /* switches the FPU on */
    __asm__ volatile("dsb; isb");
    timer[2] = 0xFFFFFFFF, timer[0] = 1;
    const uint32_t before = timer[1], value = (uint32_t)measured(), after = timer[1];
    print(value), print(before - after);
    semihost(0x18, (void *)0x20026);  /* exits */
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x20100000, _start};
"""
_INSTRUCTIONS_PER_TICK = 40  # qemu counts 1 ns for each, and the timer runs at 25 MHz


class Outcome(NamedTuple):
    value: int
    instructions: int


def run(source, expression):
    """Evaluate an int `expression`. The link fails if the source needs a heap or a system call."""
    layout = ["-nostartfiles", "-Wl,--section-start=.vectors=0"]
    board = ["-M", "mps2-an386", "-nodefaults", "-nic", "none", "-display", "none", "-icount", "0"]
    console = ["-chardev", "stdio,id=out", "-semihosting-config", "enable=on,chardev=out"]
    with tempfile.TemporaryDirectory() as folder:
        program, text = Path(folder, "m4.elf"), source + _START.replace("EXPRESSION", expression)
        _output([COMPILER, "-O2", *FLAGS, *layout, "-xc", "-", "-o", program, "-lm"], text)
        printed = _output([EMULATOR, *board, *console, "-kernel", program])
    value, ticks = (int(word, 16) for word in printed.split())
    return Outcome(value, ticks * _INSTRUCTIONS_PER_TICK)


def _output(command, text=""):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[:2000]}")
    return done.stdout
