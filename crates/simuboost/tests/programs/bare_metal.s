# A multiboot guest for any KVM, also one with no VT-x or SVM beneath it, which runs only 64-bit ring 3 natively.
# In each of ROUNDS it makes WRITES random writes to AREA_BYTES, and has a device write to another 4 MiB.
# Then it prints a checksum of both areas on ttyS0, and asks for a reboot.
#
# With SWEEPS the writes go through the area page by page, each adding one, with a short wait after each.
# With CALLS_WORK it calls the C function work(AREA, ROUNDS) instead, and prints its result. AREA has 56 MiB.
        .set    BASE, 0x100000
        .set    TABLES, 0x200000
        .set    TASK, 0x210000          # A task state whose I/O bitmap, all zero, allows every port.
        .set    REQUEST, 0x220000
        .set    DEVICE_AREA, 0x400000
        .set    AREA, 0x800000
        .ifndef AREA_BYTES
        .set    AREA_BYTES, 32 << 20
        .endif

        .code32
start:  .long   0x1badb002, 0x10000, -(0x1badb002 + 0x10000)
        .long   BASE, BASE, 0, 0, BASE + entry - start

entry:  mov     $TABLES, %esp
        movl    $TABLES + 0x1007, TABLES
        movl    $TABLES + 0x2007, TABLES + 0x1000
        xor     %ecx, %ecx
1:      mov     %ecx, %eax
        shl     $21, %eax
        or      $0x87, %eax             # 2 MiB, writable, for ring 3.
        mov     %eax, TABLES + 0x2000(, %ecx, 8)
        inc     %ecx
        cmp     $32, %ecx
        jb      1b
        movw    $104, TASK + 102
        mov     $TABLES, %eax
        mov     %eax, %cr3
        mov     $0x20, %eax             # PAE
        mov     %eax, %cr4
        mov     $0xc0000080, %ecx
        rdmsr
        or      $0x100, %eax            # Long mode
        wrmsr
        mov     $0x80000011, %eax
        mov     %eax, %cr0
        lgdt    BASE + table - start
        ljmp    $8, $BASE + wide - start

        .code64
wide:   mov     $0x20, %ax
        ltr     %ax
        push    $0x1b
        push    $TABLES
        push    $0x3002                 # IOPL 3, no interrupts.
        push    $0x13
        push    $BASE + user - start
        iretq

user:
        .ifdef  CALLS_WORK
        mov     $AREA, %edi
        mov     $ROUNDS, %esi
        call    work
        mov     %rax, %rbx
        .else
        mov     $ROUNDS, %r8d
        mov     $1, %ebx
        xor     %edi, %edi
        movabs  $6364136223846793005, %r9
round:  mov     $WRITES, %ecx
1:      imul    %r9, %rbx
        inc     %rbx
        .ifdef  SWEEPS
        incq    AREA(%rdi)
        add     $4096, %edi
        and     $AREA_BYTES - 1, %edi
        mov     $8000, %eax
2:      dec     %eax
        jnz     2b
        .else
        mov     %rbx, %rax
        shr     $32, %rax
        and     $AREA_BYTES - 8, %eax
        add     %rbx, AREA(%rax)
        .endif
        dec     %ecx
        jnz     1b
        # fw_cfg copies the four bytes of its signature by DMA. The request is big-endian.
        mov     %rbx, %rax
        shr     $42, %rax
        and     $-4, %eax
        add     $DEVICE_AREA, %eax
        bswap   %rax
        mov     %rax, REQUEST + 8
        movl    $0x04000000, REQUEST + 4
        movl    $0x0a000000, REQUEST
        mov     $REQUEST, %eax
        bswap   %eax
        mov     $0x518, %dx
        out     %eax, %dx
        dec     %r8d
        jnz     round

        mov     $DEVICE_AREA, %esi
1:      imul    %r9, %rbx
        add     (%rsi), %rbx
        add     $8, %esi
        cmp     $AREA + AREA_BYTES, %esi
        jb      1b
        .endif

        mov     $0x3f8, %dx
        mov     $16, %ecx
1:      rol     $4, %rbx
        mov     %ebx, %eax
        and     $15, %eax
        mov     BASE + digits - start(%rax), %al
        out     %al, %dx
        dec     %ecx
        jnz     1b
        mov     $'\n', %al
        out     %al, %dx
        mov     $0xfe, %al
        out     %al, $0x64
1:      jmp     1b

digits: .ascii  "0123456789abcdef"
        .balign 8
segments:
        .quad   0, 0x00af9a000000ffff, 0x00affa000000ffff, 0x00cff2000000ffff
        .quad   0x0000890000000000 + (TASK << 16) + 104 + 8192, 0
table:  .word   table - segments - 1
        .long   BASE + segments - start

        .section .note.GNU-stack, "", @progbits
