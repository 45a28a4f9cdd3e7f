/*
 * Recovers a secret with the one case in case.c. With the argument `other-aim`, the trainer sends
 * the victim elsewhere, and nothing should leak.
 */
#include <stddef.h>

#include "stage.h"

extern const uint8_t found[]; /* a stage, and a scene */

static const struct scene* scene;

static long call_victim(unsigned index) {
    perform(scene, index);
    return victim_runs() / scene->victims;
}

int main(int argc, char** argv) {
    require_simulator();
    const bool other_aim = take_option(&argc, argv, "other-aim", NULL) != NULL;
    const struct stage* stage = (const struct stage*)found;
    scene = (const struct scene*)(stage + 1);
    const uint8_t* probe = open_stage(stage);
    load_code(scene, VICTIM);
    load_code(scene, other_aim ? TRAINER_OF_SECOND_AIM : TRAINER_OF_FIRST_AIM);

    const struct attack attack = {probe, probe, NULL, call_victim};
    return demonstrate(&attack, argc, argv);
}
