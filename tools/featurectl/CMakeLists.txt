add_executable(featurectl
  main.c command.c grammar.c help.c
  field.c layout.c output.c remote.c words.c
  warm.c job.c pathlist.c manage.c status.c
  ls.c info.c census.c walk.c
  doctor.c machine.c probe.c verdict.c
  run.c child.c tally.c)
target_link_libraries(featurectl PRIVATE featurecache_static daemon_settings PkgConfig::jansson)

set(sitecustomize ${CMAKE_CURRENT_SOURCE_DIR}/sitecustomize.py)
set_source_files_properties(run.c PROPERTIES OBJECT_DEPENDS ${sitecustomize}
                            COMPILE_DEFINITIONS SITECUSTOMIZE_PATH="${sitecustomize}")

install(TARGETS featurectl COMPONENT programs)
install(FILES completion.bash RENAME featurectl
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT system)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/featurectl.1
        DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT system)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/featurecached.8
        DESTINATION ${CMAKE_INSTALL_MANDIR}/man8 COMPONENT system)
