#include "serial.h"

#include <err.h>
#include <fcntl.h>
#include <linux/serial.h>
#include <linux/serial_reg.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/io.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "kvm.h"

enum { SERIAL_IRQ = 4 };

static int machine, terminal;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t taken = PTHREAD_COND_INITIALIZER;
static uint8_t written[SERIAL_REGISTERS], divisor[2];
static uint8_t received, changed_lines;
static bool has_received, has_sent, asserted;

static uint8_t cause(void) {
    const uint8_t enabled = written[UART_IER];
    if (enabled & UART_IER_RDI && has_received) return UART_IIR_RDI;
    if (enabled & UART_IER_THRI && has_sent) return UART_IIR_THRI;
    return enabled & UART_IER_MSI && changed_lines ? UART_IIR_MSI : UART_IIR_NO_INT;
}

static void unlock(void) {
    if (asserted != (cause() != UART_IIR_NO_INT)) {
        asserted = !asserted;
        CONTROL(machine, KVM_IRQ_LINE,
                (&(struct kvm_irq_level){.irq = SERIAL_IRQ, .level = asserted}));
    }
    pthread_mutex_unlock(&lock);
}

static bool is_divisor(unsigned offset) {
    return offset <= UART_DLM && written[UART_LCR] & UART_LCR_DLAB;
}

uint8_t read_serial(unsigned offset) {
    pthread_mutex_lock(&lock);
    uint8_t value = written[offset];
    if (is_divisor(offset)) {
        value = divisor[offset];
    } else if (offset == UART_RX) {
        value = received;
        has_received = false;
        pthread_cond_signal(&taken);
    } else if (offset == UART_IIR) {
        value = cause() | (written[UART_FCR] & UART_FCR_ENABLE_FIFO ? 0xc0 : 0);
        has_sent &= cause() != UART_IIR_THRI;
    } else if (offset == UART_LSR) {
        value = UART_LSR_TEMT | UART_LSR_THRE | has_received;
    } else if (offset == UART_MSR) {
        value = UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS | changed_lines;
        changed_lines = 0;
    }
    unlock();
    return value;
}

void write_serial(unsigned offset, uint8_t value) {
    pthread_mutex_lock(&lock);
    if (is_divisor(offset)) {
        divisor[offset] = value;
    } else {
        if (offset == UART_TX) outb(value, SERIAL_PORT);
        has_sent |=
            offset == UART_TX || (offset == UART_IER && value & ~written[offset] & UART_IER_THRI);
        written[offset] = offset == UART_IER ? value & 15 : value;
    }
    unlock();
}

static void* pass_input(void* unused) {
    for (uint8_t byte = 0; read(terminal, &byte, 1) == 1; unlock()) {
        pthread_mutex_lock(&lock);
        while (has_received) pthread_cond_wait(&taken, &lock);
        received = byte;
        has_received = true;
    }
    return unused;
}

/* These wake the guest's launcher. */
static void* pass_lines(void* unused) {
    struct serial_icounter_struct before = {0}, now = {0};
    ioctl(terminal, TIOCGICOUNT, &before);
    for (; ioctl(terminal, TIOCMIWAIT, TIOCM_DSR | TIOCM_RNG) == 0; before = now) {
        ioctl(terminal, TIOCGICOUNT, &now);
        pthread_mutex_lock(&lock);
        changed_lines |= (now.dsr != before.dsr ? UART_MSR_DDSR : 0) |
                         (now.rng != before.rng ? UART_MSR_TERI : 0);
        unlock();
    }
    return unused;
}

static void start_ahead_of_cpus(void* (*body)(void*)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, NULL) != 0) errx(1, "no thread could start");
    pthread_setschedparam(thread, SCHED_FIFO, &(struct sched_param){1});
}

void start_serial(int its_machine) {
    struct termios settings;
    machine = its_machine;
    terminal = open("/dev/ttyS0", O_RDWR | O_NOCTTY);
    if (terminal < 0 || tcgetattr(terminal, &settings) != 0) err(1, "/dev/ttyS0");
    cfmakeraw(&settings);
    tcsetattr(terminal, TCSANOW, &settings);
    start_ahead_of_cpus(pass_input);
    start_ahead_of_cpus(pass_lines);
}
