/* Every option and every verb, with its help. */
#include "tools/featurectl/cli/command.h"
#include "tools/featurectl/verbs/verbs.h"

const struct option_spec grammar_options[OPTION_COUNT] = {
    [OPTION_NAME] = {"name", "NAME", ONCE, "Call these files NAME, to use as a TARGET later."},
    [OPTION_INCLUDE] = {"include", "GLOB", REPEATS, "Take only the files that match."},
    [OPTION_EXCLUDE] = {"exclude", "GLOB", REPEATS, "Leave out the files that match."},
    [OPTION_FROM_LIST] = {"from-list", "FILE", REPEATS,
                          "Take paths from FILE, one a line; - is stdin."},
    [OPTION_PIN] = {"pin", NULL, ONCE, "Also pin them, as the verb pin does."},
    [OPTION_TTL] = {"ttl", "TIME", ONCE, "Let the pin lapse after TIME, such as 90m, 12h or 7d."},
    [OPTION_SHARD] = {"shard", "I/N", ONCE, "Take only the share of node I of N. I counts from 0."},
    [OPTION_SHARD_BY] = {"shard-by", "RULE", ONCE,
                         "Choose a file's node by its prefix (the name up to the first dot; the "
                         "default), its stem (up to the last dot) or its folder."},
    [OPTION_RATE] = {"rate", "SIZE", ONCE, "Fetch at most SIZE a second, such as 200M."},
    [OPTION_TO] = {"to", "ram|disk", ONCE, "Fill RAM (the default) or the daemon's disk tier."},
    [OPTION_NO_WAIT] = {"no-wait", NULL, ONCE, "Return at once, and leave the daemon to it."},
    [OPTION_DRY_RUN] = {"dry-run", NULL, ONCE,
                        "Fetch nothing: say how much there is and if it fits."},
    [OPTION_ALL] = {"all", NULL, ONCE, "Evict everything that you may, in place of a TARGET."},
    [OPTION_FORCE] = {"force", NULL, ONCE, "Evict pinned files too."},
    [OPTION_DISK] = {"disk", NULL, ONCE, "Remove the disk tier's copies too."},
    [OPTION_WATCH] = {"watch", NULL, ONCE, "Show it anew every second, with rates, until Ctrl-C."},
    [OPTION_RANKS] = {"ranks", "N", ONCE, "Ranks on this node. Default: one for each GPU."},
    [OPTION_RUN_DATA] = {"data", "PATH", REPEATS,
                         "Serve files under PATH, and warm them meanwhile."},
    [OPTION_RUN_PIN] = {"pin", "PATH", REPEATS,
                        "Serve files under PATH, warm them first, and keep them pinned until the "
                        "command ends."},
    [OPTION_RUN_CHECK] = {"check", NULL, ONCE,
                          "Look at the source on each load, for files that other jobs "
                          "rewrite."},
    [OPTION_RUN_ANY_READER] = {"any-reader", NULL, ONCE,
                               "Also serve read-only opens, in any dynamically linked program: "
                               "h5py, LMDB, Arrow, images."},
    [OPTION_SOCKET] = {"socket", "PATH", ONCE, "Use the daemon at this socket, and no other."},
    [OPTION_JSON] = {"json", NULL, ONCE, "Print one JSON document on stdout, even on failure."},
    [OPTION_HELP] = {"help", NULL, ONCE, "Show help and exit."},
    [OPTION_VERSION] = {"version", NULL, ONCE, "Show the version and exit."},
};

#define FETCH_OPTIONS                                                                \
    (TAKES(NAME) | TAKES(INCLUDE) | TAKES(EXCLUDE) | TAKES(FROM_LIST) | TAKES(TTL) | \
     TAKES(SHARD) | TAKES(SHARD_BY) | TAKES(RATE) | TAKES(NO_WAIT) | TAKES(DRY_RUN))

const struct verb grammar_verbs[] = {
    {
        .name = "warm",
        .run = verb_warm,
        .count = OPERANDS_SOME,
        .options = FETCH_OPTIONS | TAKES(PIN) | TAKES(TO),
        .operands = "PATH...",
        .summary = "Fetch files and directory trees into the cache",
        .details = "Returns when they are cached. If you interrupt it the daemon carries on, until "
                   "you cancel. If they do not all fit, it caches those that do and exits with 1.",
        .example = "warm /data/w2v --name audio --include '*.npy'",
        .known_as = " fetch prefetch load preload add cache start ",
    },
    {
        .name = "cancel",
        .run = verb_cancel,
        .count = OPERANDS_SOME,
        .operands = "TARGET...",
        .summary = "Stop a warm",
        .details = "What it has fetched so far stays cached.",
        .example = "cancel audio",
        .known_as = " abort ",
    },
    {
        .name = "pin",
        .run = verb_pin,
        .count = OPERANDS_SOME,
        .options = FETCH_OPTIONS,
        .operands = "TARGET...",
        .summary = "Warm files, and never evict them to make room",
        .details = "A pin that cannot fit is refused before anything is fetched.",
        .example = "pin /data/w2v --ttl 3d",
        .known_as = " lock keep hold ",
    },
    {
        .name = "unpin",
        .run = verb_unpin,
        .count = OPERANDS_SOME,
        .operands = "TARGET...",
        .summary = "Remove a pin",
        .details = "The files stay cached until their room is needed. Only a pin's owner or root "
                   "can remove it.",
        .example = "unpin /data/w2v",
        .known_as = " unlock release ",
    },
    {
        .name = "evict",
        .run = verb_evict,
        .count = OPERANDS_SOME,
        .options = TAKES(ALL) | TAKES(FORCE) | TAKES(DISK),
        .operands = "TARGET...",
        .summary = "Free the RAM that files take",
        .details = "Arrays that programs still hold stay valid, and their RAM counts as held until "
                   "they are dropped. Only root can evict another user's files.",
        .example = "evict audio",
        .known_as = " rm remove delete drop clear clean purge free flush ",
    },
    {
        .name = "refresh",
        .run = verb_refresh,
        .count = OPERANDS_ANY,
        .operands = "[TARGET...]",
        .summary = "Look for changes at the source now",
        .details = "Once it returns, no new read sees an older version. With no TARGET it checks "
                   "everything.",
        .example = "refresh /data/motion",
        .known_as = " sync update reload invalidate ",
    },
    {
        .name = "status",
        .run = verb_status,
        .options = TAKES(WATCH),
        .operands = "",
        .summary = "Show memory, datasets, sources and warms at a glance",
        .details = "A dataset's bar is the share of it that is in RAM. Counters may lag by 5 s.",
        .example = "status --watch",
        .known_as = " top watch show df ",
    },
    {
        .name = "ls",
        .run = verb_ls,
        .count = OPERANDS_OPTIONAL,
        .operands = "[TARGET]",
        .summary = "List files, and where each is: RAM, disk or source",
        .details = "With no TARGET it lists the cached files of every dataset that you may read.",
        .example = "ls /data/w2v",
        .known_as = " list dir files ",
    },
    {
        .name = "clients",
        .run = verb_clients,
        .operands = "",
        .summary = "Show who is connected, and what they hold",
        .details = "Memory that a process has mapped is not freed until it lets go.",
        .example = "clients",
        .known_as = " ps who users ",
    },
    {
        .name = "info",
        .run = verb_info,
        .count = OPERANDS_ONE,
        .operands = "PATH",
        .summary = "Show the arrays in a file, or the shapes in a directory",
        .details = "For a directory it also names each file that is broken or unlike the rest, and "
                   "exits with 1 if any is broken.",
        .example = "info /data/motion/clip.pkl",
        .known_as = " inspect describe keys shape ",
    },
    {
        .name = "verify",
        .run = verb_verify,
        .count = OPERANDS_ANY,
        .operands = "[TARGET...]",
        .summary = "Compare cached bytes with the source",
        .details = "It reads the files again, and names each that differs. With no TARGET it "
                   "compares everything.",
        .example = "verify audio",
        .known_as = " check fsck compare ",
    },
    {
        .name = "doctor",
        .run = verb_doctor,
        .count = OPERANDS_ANY,
        .options = TAKES(RANKS),
        .operands = "[PATH...]",
        .summary = "Check this host before a run, and say if the data fits",
        .details = "Looks at CPU load, RAM, network, disks, /dev/shm, NUMA, GPUs and mounts. It "
                   "needs no daemon, and changes nothing.",
        .example = "doctor /data/w2v /data/motion --ranks 8",
        .known_as = " diagnose health ",
    },
    {
        .name = "run",
        .run = verb_run,
        .count = OPERANDS_COMMAND,
        .options = TAKES(RUN_DATA) | TAKES(RUN_PIN) | TAKES(RUN_CHECK) | TAKES(RUN_ANY_READER),
        .operands = "-- COMMAND...",
        .summary = "Run unchanged code from the cache",
        .details = "Every Python process under COMMAND runs with featurecache.patch() active, for "
                   "the paths given, or else for the datasets that were warmed or pinned. It ends "
                   "by saying what was served, and exits as COMMAND did.",
        .example = "run --pin /data/w2v -- torchrun --nproc-per-node 8 train.py",
        .known_as = " exec launch ",
    },
    {
        .name = "stop",
        .run = verb_stop,
        .operands = "",
        .summary = "Stop the daemon",
        .details = "Returns once it is gone. Only its owner or root can stop it.",
        .example = "stop",
        .known_as = " kill quit exit shutdown ",
    },
    {0},
};
