/* Goes through the files of each pin, a slice at a time, while it holds the pins' lock. */
#pragma once

#include "daemon/cache/jobs/pin.h"

struct pin_scan {
    void (*begin_pin)(struct pin_scan *scan, struct pin *pin); /* or NULL */
    /* Returns true to stop at this file, and skip the pin's others. */
    bool (*visit)(struct pin_scan *scan, struct pin *pin, struct file *file);
    /* The pin may have been ended since begin_pin(). */
    void (*end_pin)(struct pin_scan *scan, struct pin *pin, bool was_stopped);
    void (*done)(struct pin_scan *scan); /* may free the scan; never inside the call */

    /* Private. */
    struct pins *pins;
    struct task locking;
    struct sliced_loop loop;
    struct pin **queue; /* the pins that there were when it got the lock */
    size_t count;
    size_t current;
    bool was_stopped;
};

void pin_scan_start(struct pins *pins, struct pin_scan *scan);
