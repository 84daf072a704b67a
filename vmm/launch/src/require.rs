//! The layers of the jail without which no VMM may start.

use caisson_jail::JailLayer;
use serde::Deserialize;

use crate::{LaunchError, Launcher};

/// The configuration's `[jail]` table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JailConfig {
    require: Required,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
struct Required(Vec<&'static str>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "jail.require is \"all\", or a list of the names of layers")]
enum Written {
    One(String),
    Many(Vec<String>),
}

impl JailConfig {
    /// Requires the layers with these names, or every one for `all`. The error lists the names.
    pub fn requiring(names: impl IntoIterator<Item: Into<String>>) -> Result<Self, String> {
        let names = names.into_iter().map(Into::into).collect();
        Ok(Self { require: Written::Many(names).try_into()? })
    }

    /// Fails if a required layer is missing around VMMs, or around the QEMU that holds them.
    pub fn check(&self, launcher: &Launcher) -> Result<(), LaunchError> {
        let (vmms, qemu) = (launcher.jail(), launcher.qemu_jail().unwrap_or_default());
        let layers = vmms.iter().map(|layer| (layer, ""));
        let missing: Vec<_> = (layers.chain(qemu.iter().map(|layer| (layer, " around QEMU"))))
            .filter(|(layer, _)| !layer.active && self.require.0.contains(&&*layer.name))
            .map(|(layer, place)| format!("{}{place} ({})", layer.name, layer.detail))
            .collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(LaunchError::MissingLayers(missing.join(", ")))
        }
    }
}

impl TryFrom<Written> for Required {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let names = match written {
            Written::One(name) => vec![name],
            Written::Many(names) => names,
        };
        let mut required = Vec::new();
        for name in names {
            let plain = name.trim().to_lowercase().replace(['_', '-'], " ");
            match JailLayer::NAMES.into_iter().find(|known| *known == plain) {
                Some(known) => required.push(known),
                None if plain == "all" => required.extend(JailLayer::NAMES),
                None => {
                    let known = JailLayer::NAMES.join(", ");
                    return Err(format!("the jail has no layer {name:?}; use \"all\", or {known}"));
                }
            }
        }
        Ok(Self(required))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn layers_are_named_singly_or_all_at_once_and_a_wrong_name_lists_them() {
        let read = |require: Value| from_value::<JailConfig>(json!({ "require": require }));
        assert_eq!(read(json!("all")).unwrap().require.0, JailLayer::NAMES);
        assert_eq!(read(json!([])).unwrap(), JailConfig::default());
        let some = read(json!(["Landlock", "mount_namespace"])).unwrap();
        assert_eq!(some.require.0, ["landlock", "mount namespace"]);
        assert_eq!(JailConfig::requiring(["landlock", "mount namespace"]), Ok(some));
        let error = read(json!(["landlok"])).unwrap_err().to_string();
        assert!(error.contains("\"landlok\"") && error.contains("landlock, cgroup"), "{error}");
        assert!(read(json!(true)).unwrap_err().to_string().contains("a list of the names"));
    }
}
