/* Spins with a known value in each general register, two calls deep. */
char message[32];

__attribute__((noinline)) void inner(void) {
    __asm__ volatile(".set n, 0\n"
                     ".irp r, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
                     "movabs $0x1122334455667700 + n, %\\r\n"
                     ".set n, n + 1\n"
                     ".endr\n"
                     "stc\n"
                     "1: jmp 1b");
}

int main(void) {
    for (int i = 0; i < 5; i++)
        ((volatile char *)message)[i] = 'a' + i;
    inner();
    return message[0];
}
