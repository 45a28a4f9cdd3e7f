/* The guest's 16550. It prints on the real port, and gets that port's input and modem lines. */
#pragma once

#include <stdint.h>

enum { SERIAL_PORT = 0x3f8, SERIAL_REGISTERS = 8 };

void start_serial(int machine);
uint8_t read_serial(unsigned offset);
void write_serial(unsigned offset, uint8_t value);
