# A wheel takes the components python and programs. The .deb takes every one but python.
if(SKBUILD)
  install(FILES _featurecache_programs.py DESTINATION . COMPONENT python)
  return()
endif()

set(top ${PROJECT_SOURCE_DIR})
install(FILES ${top}/systemd/featurecache.service ${top}/systemd/featurecache.socket
        DESTINATION lib/systemd/system COMPONENT system)
install(FILES ${top}/systemd/featurecache.sysusers RENAME featurecache.conf
        DESTINATION lib/sysusers.d COMPONENT system)
install(FILES ${top}/LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT system)
install(DIRECTORY ${top}/docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT system
        FILES_MATCHING PATTERN *.md PATTERN man EXCLUDE)
# Left out of a plain install, which would write over the operator's own.
install(FILES ${top}/conf/featurecache.json DESTINATION /etc/featurecache
        COMPONENT config EXCLUDE_FROM_ALL)

get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)
list(REMOVE_ITEM CPACK_COMPONENTS_ALL python)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "the featurecache authors")
set(CPACK_PACKAGE_DESCRIPTION
    "The daemon and its systemd units, featurectl, and the C library with its header.
The Python package is installed with pip.")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS procps) # for the unit's kill
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/deb/)
include(CPack)
