SECTIONS {
	. = 0x100000;
	.all : { *(.start) *(.text*) *(.rodata*) *(.data*) *(.got*) *(.bss*) *(COMMON) }
	image_end = .;
	/DISCARD/ : { *(.eh_frame) *(.note*) *(.comment) }
}
