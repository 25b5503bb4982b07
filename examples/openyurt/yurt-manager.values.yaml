# By default it is "latest", which would be another release's.
nodeServant:
  image:
    tag: v1.7.0
