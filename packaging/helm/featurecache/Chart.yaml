apiVersion: v2
name: featurecache
description: One shared RAM copy of training features for all the pods of a node
type: application
version: 0.2.0
