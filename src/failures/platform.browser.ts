export const failedToConnect = (_error: object): boolean => false
