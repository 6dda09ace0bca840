ignore node_modules/ /.package-manager/
PATH="$PWD/.package-manager/node_modules/.bin:$PATH"
pinned=$(node -p 'require("./package.json").packageManager?.split("+")[0] ?? ""')

# Puts a package manager in the tree if the commit pins its version, since a sandbox cannot download it,
# or if this machine lacks it. The second argument is the npm package to take when there is no pin.
provide() {
  if [ -d .package-manager ]; then return; fi
  case $pinned in
    yarn@[2-9]*) package="@yarnpkg/cli-dist@${pinned#yarn@}" ;;
    "$1"@*) package=$pinned ;;
    *) if command -v "$1" > /dev/null; then return; else package=$2; fi ;;
  esac
  mkdir .package-manager
  echo '{"allowScripts": {"pnpm": true, "bun": true}}' > .package-manager/package.json
  npm install --no-audit --no-fund --prefix .package-manager "$package"
}

# If a run adds a dependency, this script runs again on its tree, in the sandbox, and the lock file may lack it.
if git diff --quiet HEAD -- '*package.json'; then locked=yes; else locked=; fi

# Each commit is installed by its own lock file: an older one may be from before a change of package manager.
if [ -f pnpm-lock.yaml ]; then
  case $(head -n 1 pnpm-lock.yaml) in # A later pnpm refuses these formats.
    *'Version: 5'*) pinned=${pinned:-pnpm@7} ;;
    *"Version: '6"*) pinned=${pinned:-pnpm@8} ;;
  esac
  provide pnpm pnpm@10
  if [ "$locked" ]; then pnpm install --frozen-lockfile; else pnpm install --no-frozen-lockfile --force; fi
elif [ -f bun.lock ] || [ -f bun.lockb ]; then
  provide bun bun@1
  bun install ${locked:+--frozen-lockfile}
elif grep -qs '^__metadata:' yarn.lock; then
  ignore /.yarn/cache/ /.yarn/unplugged/ /.yarn/install-state.gz '/.pnp.*'
  # A `yarn` on PATH may be Yarn 1, which cannot read this lock file. Yarn 4 hands over to a committed release.
  if [ -z "$pinned" ] || grep -qs '^yarnPath:' .yarnrc.yml; then pinned=yarn@4; fi
  provide yarn
  # Plug'n'Play loads packages from the cache, so that must be in the tree.
  export YARN_ENABLE_GLOBAL_CACHE=false YARN_PNP_IGNORE_PATTERNS='node_modules/.junit/**'
  yarn install ${locked:+--immutable}
elif [ -f yarn.lock ]; then
  provide yarn yarn@1
  yarn install --non-interactive ${locked:+--frozen-lockfile}
elif [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then
  if [ "$locked" ]; then npm ci --no-audit --no-fund; else npm install --no-audit --no-fund; fi
elif [ -f pnpm-workspace.yaml ]; then
  # npm would look the workspace's members up in the registry.
  ignore /pnpm-lock.yaml
  provide pnpm pnpm@10
  minutes=$((($(date +%s) - $(git log -1 --format=%ct)) / 60))
  dated "--config.minimum-release-age=$minutes" pnpm install --no-frozen-lockfile --config.link-workspace-packages=true
else
  dated "--before=$(git log -1 --format=%cI)" npm install --no-audit --no-fund --no-package-lock --legacy-peer-deps
fi
