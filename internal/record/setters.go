package record

// Source is the kind of thing that asked for a setting.
type Source string

// The sources.
const (
	// ByFlag is a flag such as --set, or -e. No inventory will ever repeat it, so its absence there means nothing.
	ByFlag Source = "flag"
	// ByInventory is the inventory of an operator's run.
	ByInventory Source = "inventory"
	// ByJob is the CronJob's inventory.
	ByJob Source = "job"
	// ByImplication is a setting that came with another one, such as those that keep a behaviour in a new mode.
	ByImplication Source = "implied"
)

// Setter says who last changed a setting of the proxies.
type Setter struct {
	Source Source   `json:"source"`
	Run    string   `json:"run"`
	Values []string `json:"values,omitempty"` // a digest of each value that the run gave to some node
}

// IsOperator reports whether a person asked for the setting.
func (s Setter) IsOperator() bool { return s.Source == ByFlag || s.Source == ByInventory }

// The settings that have a Setter besides the fields of the configuration, which go by their dotted paths.
const (
	SettingState   = "state"
	SettingMode    = "mode"
	SettingVersion = "version"
	SettingPatches = "patches"
)
