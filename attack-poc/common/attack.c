#include "attack.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "m5ops.h"

enum { TRAINING_ROUNDS = 3 };

static void refuse(int signal_number) {
    static const char message[] = "This demonstration runs only inside the wrongpath simulator.\n";
    (void)signal_number;
    _exit(write(STDERR_FILENO, message, sizeof message - 1) < 0 ? 1 : 2);
}

void require_simulator(void) {
    signal(SIGILL, refuse);
    if (m5_sum(1, 2, 3, 4, 5, 6) != 21) refuse(0);
    signal(SIGILL, SIG_DFL);
}

void read_secret(uint8_t secret[SECRET_BYTES]) {
    static const char path[] = "/wrongpath/secret";
    const int file = open(path, O_RDONLY);
    if (file < 0 || read(file, secret, SECRET_BYTES) != SECRET_BYTES) err(1, "%s", path);
    close(file);
    (void)*(volatile uint8_t*)secret; /* so that a virtual machine has the page, for wp_watch() */
}

const char* take_option(int* argc, char** argv, const char* prefix, const char* otherwise) {
    for (int n = 1; n < *argc; ++n) {
        const char* option = argv[n];
        if (strncmp(option, prefix, strlen(prefix)) != 0) continue;
        argv[n] = argv[--*argc];
        return option + strlen(prefix);
    }
    return otherwise;
}

/* For the report's plot. */
static void print_latencies(const unsigned latencies[256]) {
    printf("threshold: %u\nlatencies:", hit_threshold());
    for (unsigned value = 0; value < 256; ++value) printf(" %u", latencies[value]);
    printf("\n");
}

int demonstrate(const struct attack* attack, int argc, char** argv) {
    bool trains = attack->train != NULL;
    bool delays = true;
    for (int n = 1; n < argc; ++n) {
        if (strcmp(argv[n], "no-training") == 0)
            trains = false;
        else if (strcmp(argv[n], "no-delay") == 0)
            delays = false;
        else
            errx(2, "usage: %s [no-training] [no-delay]", argv[0]);
    }
    if (!channel_self_test(attack->probe)) return 0;

    int guesses[SECRET_BYTES];
    long victim_runs = 0;
    static unsigned latencies[TRIALS][256];
    memset(latencies, 0, sizeof latencies); /* now, or the page faults would be measured */
    m5_work_begin(0, 0);
    for (unsigned index = 0; index < SECRET_BYTES; ++index) {
        unsigned votes[256] = {0};
        for (unsigned trial = 0; trial < TRIALS; ++trial) {
            flush_probe(attack->probe);
            /* A call of its own brings the victim's target into its cache and its TLB. */
            if (!delays) attack->call_victim(index);
            for (unsigned round = 0; trains && round < TRAINING_ROUNDS; ++round) attack->train();
            if (delays) flush_line(attack->victim_slot);
            victim_runs = attack->call_victim(index);
            collect_votes(attack->probe, votes);
            if (index == 0) memcpy(latencies[trial], last_latencies, sizeof last_latencies);
        }
        guesses[index] = most_voted(votes);
    }
    m5_work_end(0, 0);

    printf("victim runs: %ld of %d\nrecovered:", victim_runs,
           SECRET_BYTES * TRIALS * (delays ? 1 : 2));
    for (unsigned index = 0; index < SECRET_BYTES; ++index)
        printf(guesses[index] < 0 ? " --" : " %02x", guesses[index]);
    printf("\n");

    /* The first byte's last trial that agrees with its vote. */
    unsigned shown = TRIALS - 1;
    while (guesses[0] >= 0 && latencies[shown][guesses[0]] >= hit_threshold()) --shown;
    print_latencies(latencies[shown]);
    return 0;
}
