# Booted by the BIOS: for ever changes pages of RAM in every way that the store tells apart, and reads and writes the
# disk. It idles between bursts, so it costs little to record.
        .code16
        .set    PAGES, 128
        .set    BURST, 4
start:
        xor     %ax, %ax
        mov     %ax, %ds
        mov     %ax, %ss
        # Away from the code, whose translation QEMU checks at each write to its page.
        mov     $0x6000, %sp
        cld
        # A thousand timer interrupts a second.
        mov     $0x36, %al
        out     %al, $0x43
        mov     $1193, %ax
        out     %al, $0x40
        mov     %ah, %al
        out     %al, $0x40
        mov     $2463534242, %ebx
burst:
        mov     $BURST, %bp
step:
        call    random
        mov     %bx, %ax
        and     $PAGES - 1, %ax
        shl     $8, %ax
        add     $0x1000, %ax
        mov     %ax, %es
        call    random
        mov     %bl, %al
        mov     $0xffffffff, %esi
        cmp     $48, %al
        jb      fill
        mov     $0x03030303, %esi
        cmp     $72, %al
        jb      fill
        cmp     $80, %al
        jb      disk
        # One word, which makes a delta.
        call    random
        mov     %bx, %di
        and     $0xffc, %di
        mov     %ebx, %es:(%di)
next:
        dec     %bp
        jnz     step
        sti
        hlt
        jmp     burst
# Noise under the mask in %esi.
fill:
        xor     %di, %di
        mov     $1024, %cx
1:      call    random
        mov     %ebx, %eax
        and     %esi, %eax
        stosl
        loop    1b
        jmp     next
# Reads or writes one of blocks 1 to 64.
disk:
        call    random
        pushal
        mov     %bx, %ax
        and     $63, %eax
        inc     %ax
        shl     $3, %ax
        pushl   $0
        push    %eax
        push    %es
        push    $0
        push    $8
        push    $16
        mov     %sp, %si
        mov     %bx, %ax
        and     $0x100, %ax
        or      $0x4200, %ax
        mov     $0x80, %dl
        int     $0x13
        add     $16, %sp
        popal
        jmp     next
# Xorshift in %ebx.
random:
        mov     %ebx, %edx
        shl     $13, %edx
        xor     %edx, %ebx
        mov     %ebx, %edx
        shr     $17, %edx
        xor     %edx, %ebx
        mov     %ebx, %edx
        shl     $5, %edx
        xor     %edx, %ebx
        ret
        .org    510
        .word   0xaa55
