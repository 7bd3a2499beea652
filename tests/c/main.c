#include <stdlib.h>

#include "tests/c/suite.h"

int main(void)
{
    /* Check's 4 s would make every test a timed one. This only ends a hang. */
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);

    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
