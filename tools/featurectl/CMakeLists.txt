add_executable(featurectl
  main.c
  cli/command.c cli/grammar.c cli/help.c
  verbs/ls.c verbs/manage.c verbs/list_file.c verbs/status.c verbs/warm.c
  verbs/doctor/doctor.c verbs/doctor/machine.c verbs/doctor/paging.c
  verbs/doctor/temporary_daemon.c verbs/doctor/verdict.c
  verbs/info/file_kinds.c verbs/info/info.c
  verbs/run/child.c verbs/run/open_files.c verbs/run/run.c verbs/run/run_misses.c
  verbs/run/run_summary.c
  remote/file_tree.c remote/job.c remote/remote.c
  base/field.c base/layout.c base/output.c base/path_list.c)
target_link_libraries(featurectl PRIVATE featurecache_static run_record daemon_common PkgConfig::jansson)
add_dependencies(featurectl preload)

set(sitecustomize ${CMAKE_CURRENT_SOURCE_DIR}/verbs/run/sitecustomize.py)
set_source_files_properties(verbs/run/run.c PROPERTIES OBJECT_DEPENDS ${sitecustomize}
                            COMPILE_DEFINITIONS SITECUSTOMIZE_PATH="${sitecustomize}")

install(TARGETS featurectl COMPONENT programs)
install(FILES completion.bash RENAME featurectl
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT system)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/featurectl.1
        DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT system)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/featurecached.8
        DESTINATION ${CMAKE_INSTALL_MANDIR}/man8 COMPONENT system)
