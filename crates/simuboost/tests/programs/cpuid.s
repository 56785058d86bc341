# A multiboot guest that prints the processor's vendor and its words of features on ttyS0, one a line in hexadecimal.
# Then it asks for a reboot.
        .set    BASE, 0x100000
        .set    STACK, 0x200000

        .macro  show leaf, subleaf, register
        mov     $\leaf, %eax
        mov     $\subleaf, %ecx
        cpuid
        mov     \register, %ebx
        call    print
        .endm

        .code32
start:  .long   0x1badb002, 0x10000, -(0x1badb002 + 0x10000)
        .long   BASE, BASE, 0, 0, BASE + entry - start

entry:  mov     $STACK, %esp
        show    0, 0, %ebx
        show    1, 0, %ecx
        show    1, 0, %edx
        show    7, 0, %ebx
        show    7, 0, %ecx
        show    7, 0, %edx
        show    0xd, 0, %eax
        show    0xd, 1, %eax
        show    0x80000001, 0, %ecx
        mov     $0xfe, %al
        out     %al, $0x64
1:      jmp     1b

# Prints EBX.
print:  mov     $0x3f8, %dx
        mov     $8, %ecx
1:      rol     $4, %ebx
        mov     %ebx, %eax
        and     $15, %eax
        mov     BASE + digits - start(%eax), %al
        out     %al, %dx
        loop    1b
        mov     $'\n', %al
        out     %al, %dx
        ret

digits: .ascii  "0123456789abcdef"
