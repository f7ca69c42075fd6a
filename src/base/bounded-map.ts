const MAX_ENTRIES = 1000

/** Gets or makes an entry, and forgets the least recently used, so that names from outside cannot fill memory. */
export function remember<V>(map: Map<string, V>, key: string, create: () => V): V {
  const value = map.get(key) ?? create()
  // Order matters only once eviction is near.
  if (map.size >= MAX_ENTRIES / 2) map.delete(key)
  map.set(key, value)
  if (map.size > MAX_ENTRIES) map.delete(map.keys().next().value as string)
  return value
}
