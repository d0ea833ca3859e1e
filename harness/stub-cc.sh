#!/bin/sh
# Stands in for another system's C compiler and archiver, since clippy needs no C to be built.
# It only makes the files that it is asked for.
previous=
for argument; do
  case $previous:$argument in
    -o:* | *:*.a) : >"${argument#-out:}" ;;
    *:-Fo*) : >"${argument#-Fo}" ;;
    *:-out:*) : >"${argument#-out:}" ;;
  esac
  previous=$argument
done
