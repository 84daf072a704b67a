// The API's types, from its OpenAPI document. No browser loads this file.

/** @typedef {import('../../../../sdk/typescript/src/generated/wire.js').components['schemas']} Schemas */

/** @typedef {Schemas['Approval']} Approval */
/** @typedef {Schemas['Change']} Change */
/** @typedef {Schemas['CommandInfo']} Command */
/** @typedef {Schemas['DiskPart']} DiskPart */
/** @typedef {Schemas['DiskUsage']} Disk */
/** @typedef {Schemas['Event']} TraceEvent */
/** @typedef {Schemas['Finding']} Finding */
/** @typedef {Schemas['HostDisk']} HostDisk */
/** @typedef {Schemas['HostInfo']} Host */
/** @typedef {Schemas['KeyInfo']} Key */
/** @typedef {Schemas['OwnerUsage']} KeyUsage */
/** @typedef {Schemas['PolicyChange']} PolicyChange */
/** @typedef {Schemas['Pruned']} Pruned */
/** @typedef {Schemas['SandboxInfo']} Sandbox */
/** @typedef {Schemas['SnapshotInfo']} Snapshot */

/**
 * What the parts of a sandbox's page share.
 * @typedef {object} SandboxView
 * @property {Sandbox} info as it was last read
 * @property {string} route
 * @property {number} changes how often this page has changed it
 * @property {() => void} changed to be called after each such change
 */

export {};
