if(FEATURECACHE_TESTS)
  add_subdirectory(rig)
endif()
