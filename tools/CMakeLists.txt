if(FEATURECACHE_TESTS)
  add_subdirectory(rig)
endif()
add_subdirectory(featurectl)
