# With the modules in the tree, the tests need neither the network nor your module cache.
if [ -f go.mod ] && [ ! -f go.work ] && [ ! -d vendor ]; then
  ignore /vendor/
  go mod vendor
fi
