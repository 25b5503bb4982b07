#!/bin/sh
# Which cluster this host belongs to. Prints "name base64" for each file that exists.
for name in receipt record services; do
  file=/etc/sealift/$name.json
  if [ -e "$file" ]; then echo "$name $(base64 <"$file" | tr -d '\n')"; fi
done
