/* featurectl: the command line of featurecached. It is a client like any other. */
#include <signal.h>
#include <stdlib.h>

#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/cli/command.h"
#include "tools/featurectl/cli/help.h"

static int dispatch(const struct command *command)
{
    const char *socket = command_option(command, OPTION_SOCKET);

    if (command_option(command, OPTION_HELP)) {
        help_show(command->verb);
        return EXIT_DONE;
    }
    if (command_option(command, OPTION_VERSION)) {
        json_auto_t *document = json_pack("{ss}", "version", FEATURECACHE_VERSION);

        output_line("featurectl %s", FEATURECACHE_VERSION);
        output_document(document);
        return EXIT_DONE;
    }
    if (!command->verb) {
        help_show(NULL);
        return output_fail(EXIT_USAGE, "no verb was given");
    }
    /*
     * The library reads this variable, and so do the processes that `run` starts. The path is made
     * absolute because they may change directory.
     */
    if (socket) {
        struct string_list absolute = {0};

        path_list_add(&absolute, socket);
        setenv("FEATURECACHE_SOCKET", absolute.items[0], 1);
        string_list_clear(&absolute);
    }
    return command->verb->run(command);
}

static int end_by_signal(int number)
{
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    return EXIT_SIGNAL_BASE + number; /* pid 1 in a container is not ended by the signal */
}

int main(int argc, char **argv)
{
    struct command command = {0};

    layout_init();
    int status = command_parse(&command, argc, argv);
    if (!status)
        status = dispatch(&command);
    command_clear(&command);
    status = output_finish(status);
    return status < 0 ? end_by_signal(-status) : status;
}
