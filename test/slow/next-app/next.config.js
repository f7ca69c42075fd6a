// The test links to the repository's packages, which lie outside the application's folder.
export default { turbopack: { root: '/' } }
