# Booted by the BIOS: says hello on ttyS0, counts in memory for a while, and asks for a reboot.
# With ROUNDS=0 it counts 2^32 times, which outlasts any test.
        .ifndef ROUNDS
        .set    ROUNDS, 30000000
        .endif

        .code16
start:
        mov     $0x3f8, %dx
        mov     $0x7c00 + greeting - start, %si
        xor     %ax, %ax
        mov     %ax, %ds
1:      lodsb
        out     %al, %dx
        cmp     $'\n', %al
        jne     1b
        mov     $ROUNDS, %ecx
2:      addl    %ecx, 0x9000
        dec     %ecx
        jnz     2b
        mov     $0xfe, %al
        out     %al, $0x64
3:      hlt
        jmp     3b
greeting:
        .ascii  "hello from the boot sector\n"
        .org    510
        .word   0xaa55
