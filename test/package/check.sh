#!/usr/bin/env bash
# Installs the package as a user would, from a tarball and from git, into empty folders. Needs the npm registry.
set -euo pipefail
repo=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$repo"

npm pack --silent --pack-destination "$scratch" >/dev/null
tarball=$(echo "$scratch"/stormless-*.tgz)
npx publint run --strict "$tarball"
npx attw "$tarball" --format table-flipped --exclude-entrypoints gateway.schema.json

for source in "$tarball" "git+file://$repo"; do
  cd "$(mktemp -d "$scratch/app-XXXX")"
  echo '{ "type": "module" }' >package.json
  npm install --silent "$source"
  megabytes=$(du -sm --apparent-size node_modules | cut -f1)
  echo "Installed $source: $megabytes MB"
  test "$megabytes" -lt 15
  node --input-type=commonjs -e "require('stormless').retry(() => 1)"
  npx --no stormless demo | tee demo.log
  test "$(grep -c '200 orders-v1' demo.log)" -eq 4
done

# None of the optional peers is installed here.
npm install --silent typescript@5 @types/node@20
cp "$repo/test/package/consumer.ts" .
npx tsc --strict --noEmit --target es2023 --module nodenext consumer.ts
npx tsc --strict --noEmit --target es2023 --lib es2023 --module nodenext consumer.ts
npx tsc --strict --noEmit --target es2023 --module preserve --moduleResolution bundler consumer.ts

echo "In a CommonJS project, beside the newest Hono"
cd "$(mktemp -d "$scratch/app-XXXX")"
echo '{}' >package.json
npm install --silent "$tarball" hono@5 jest@30 typescript@5 @types/node@20
cp "$repo"/test/package/{consumer.ts,in-jest.cjs} .
npx tsc --strict --noEmit --target es2023 --module commonjs consumer.ts
npx tsc --strict --noEmit --target es2023 --module node16 consumer.ts
mv in-jest.cjs stormless.test.js
npx jest
