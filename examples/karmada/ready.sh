#!/bin/bash
# Karmada's pods are ready before it can take a member.
exec karmada-member wait
