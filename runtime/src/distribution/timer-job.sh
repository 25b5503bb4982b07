#!/bin/sh
# Written by sealift, for its timer.
exec '{{sealift}}' agent '{{job}}' "$@"
