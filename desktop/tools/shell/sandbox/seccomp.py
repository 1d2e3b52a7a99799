"""A seccomp filter that blocks the sandbox escapes that namespaces do not prevent."""

import errno
import platform
import socket
import struct

# Each value is the AUDIT_ARCH constant, the number of socket(), and those of add_key(), request_key() and keyctl().
SYSCALLS_BY_ARCHITECTURE = {"x86_64": (0xC000003E, 41, (248, 249, 250)), "aarch64": (0xC00000B7, 198, (217, 218, 219))}
_IO_URING_SETUP = 425  # io_uring can open sockets without calling socket()
_X32_SYSCALL_BIT = 0x40000000  # the x32 ABI exposes the same calls with this bit set
_BPF_LOAD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_JUMP_IF_AT_LEAST = 0x35
_BPF_RETURN = 0x06
_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_RET_ERRNO = 0x50000
# Offsets in `struct seccomp_data`.
_SYSCALL_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_FIRST_ARGUMENT_OFFSET = 16


def build_filter(has_network: bool) -> bytes:
    """Return a BPF program that denies the kernel keyring and socket families that bypass network namespaces.

    One such family is AF_VSOCK. With `has_network`, Unix sockets are denied too, because the display server and session
    bus listen on abstract addresses in the host's network namespace.
    """
    architecture, socket_syscall, keyring_syscalls = SYSCALLS_BY_ARCHITECTURE[platform.machine()]
    families = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK, *([] if has_network else [socket.AF_UNIX])]
    allow = (_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW)
    deny = (_BPF_RETURN, 0, 0, _SECCOMP_RET_ERRNO | errno.EPERM)
    # Each instruction is (opcode, jump offset if true, jump offset if false, operand).
    instructions = [(_BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET), (_BPF_JUMP_IF_EQUAL, 1, 0, architecture), deny]
    instructions += [(_BPF_LOAD, 0, 0, _SYSCALL_NUMBER_OFFSET), (_BPF_JUMP_IF_AT_LEAST, 0, 1, _X32_SYSCALL_BIT), deny]
    for number in (*keyring_syscalls, _IO_URING_SETUP):
        instructions += [(_BPF_JUMP_IF_EQUAL, 0, 1, number), deny]
    instructions += [(_BPF_JUMP_IF_EQUAL, 1, 0, socket_syscall), allow, (_BPF_LOAD, 0, 0, _FIRST_ARGUMENT_OFFSET)]
    for family in families:
        instructions += [(_BPF_JUMP_IF_EQUAL, 0, 1, family), allow]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*instructions, deny])
