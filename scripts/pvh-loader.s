# The boot sector of nested-pml.sh's machine. It reads an uncompressed Linux and its initial RAM disk from the first
# ATA disk, and starts the kernel at its PVH entry point. Through the BIOS, and with a compressed kernel, an emulated
# processor would take minutes.
#
# The next four sectors hold the command line; the kernel follows, and then the RAM disk. The assembler is given
# KERNEL_ADDRESS, KERNEL_ENTRY, KERNEL_SECTORS, INITRD_BYTES, INITRD_SECTORS and RAM_BYTES.
        .set    BASE, 0x7c00
        .set    COMMAND_LINE, 0x8000
        .set    COMMAND_LINE_SECTORS, 4
        .set    INITRD_ADDRESS, 128 << 20
        .set    ATA, 0x1f0

        .code16
start:  cli
        cld
        xor     %ax, %ax
        mov     %ax, %ds
        in      $0x92, %al              # Enables address line 20.
        or      $2, %al
        out     %al, $0x92
        lgdtl   BASE + table - start
        mov     $1, %eax
        mov     %eax, %cr0
        ljmp    $8, $BASE + wide - start

        .code32
wide:   mov     $16, %ax
        mov     %ax, %ds
        mov     %ax, %es
        mov     %ax, %ss
        mov     $BASE, %esp
        mov     $1, %ebx
        mov     $COMMAND_LINE, %edi
        mov     $COMMAND_LINE_SECTORS, %esi
        call    read
        mov     $KERNEL_ADDRESS, %edi
        mov     $KERNEL_SECTORS, %esi
        call    read
        mov     $INITRD_ADDRESS, %edi
        mov     $INITRD_SECTORS, %esi
        call    read
        mov     $BASE + start_info - start, %ebx
        mov     $KERNEL_ENTRY, %eax
        jmp     *%eax

# Reads ESI sectors from sector EBX to the address EDI, and leaves EBX at the next sector.
read:   mov     $ATA + 2, %dx
        mov     $1, %al
        out     %al, %dx
        mov     %ebx, %eax
        or      $0xe0000000, %eax       # The first disk, by sector number.
        mov     $4, %ecx
1:      inc     %dx
        out     %al, %dx
        shr     $8, %eax
        loop    1b
        inc     %dx
        mov     $0x20, %al              # READ SECTORS
        out     %al, %dx
1:      in      %dx, %al
        and     $0x88, %al              # Waits until it is not busy, and has data.
        cmp     $0x08, %al
        jne     1b
        mov     $ATA, %dx
        mov     $256, %ecx
        rep insw
        inc     %ebx
        dec     %esi
        jnz     read
        ret

        .balign 8
segments:
        .quad   0, 0x00cf9a000000ffff, 0x00cf92000000ffff
table:  .word   table - segments - 1
        .long   BASE + segments - start

        .balign 8
# Xen's hvm_start_info: magic, version, flags and the number of modules; the addresses of the modules, the command
# line, the ACPI tables (none) and the memory map; and the number of its entries.
start_info:
        .long   0x336ec578, 1, 0, 1
        .quad   BASE + modules - start, COMMAND_LINE, 0, BASE + memory - start
        .long   2, 0
modules:
        .quad   INITRD_ADDRESS, INITRD_BYTES, 0, 0
# Address, size and type. The BIOS keeps its tables in the last megabyte.
memory: .quad   0, 0x9f000, 1
        .quad   1 << 20, RAM_BYTES - (2 << 20), 1

        .org    510
        .word   0xaa55
