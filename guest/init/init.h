/* The parts of the guest's first process. The host leaves what it wants done in the folder JOB. */
#pragma once

#define JOB "/wrongpath/job"
#define TOOLS "/wrongpath/bin"

/* A file of strings that each end in NUL, as an array that ends in NULL. */
char** read_list(const char* name);

/* The start of a file, or "" if it cannot be read. It lasts until the next call. */
const char* text_of(int folder, const char* name);

/* Terminals, the loopback network and huge pages. */
void start_services(void);

/* Takes from the host the contents of the files that did not fit into the initramfs. */
void fill_late_files(void);

/* Takes the mode and the secret from the host, and tells it what kind of guest this is. */
void take_settings(void);

/* Runs the job's program, and exits. */
_Noreturn void launch(void);

/*
 * Starts the launcher's two threads that wait for the host. One fills the pipe `input` once the
 * program wants it, and the other kills every program when the host ends the run.
 */
void attend(const int input[2]);

/* Carries the host's standard input into a pipe until it ends, and closes that. */
enum { INPUT_BYTES = 1 << 16 }; /* as many as a pipe holds */
void feed(int pipe, char buffer[INPUT_BYTES]);

/* Shuffles the free pages and shifts the start against the timer, as the seed says. */
void vary_placement(void);
