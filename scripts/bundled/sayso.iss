; The Inno Setup script of the Windows installer. scripts/installers.py defines Version and AppDirectory.
[Setup]
AppName=Sayso
AppVersion={#Version}
DefaultDirName={autopf}\Sayso
DisableProgramGroupPage=yes
PrivilegesRequired=lowest
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
UninstallDisplayIcon={app}\saysow.exe

[InstallDelete]
; An upgrade must not load the libraries of the previous version.
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#AppDirectory}\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\Sayso"; Filename: "{app}\saysow.exe"

[Run]
Filename: "{app}\saysow.exe"; Description: "Open Sayso"; Flags: nowait postinstall skipifsilent
